"""The course as a learner meets it: the catalogue, the workspace, notebooks and the site."""
