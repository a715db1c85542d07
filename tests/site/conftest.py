from support.browser import browser, built_site, faults, new_page, page, site_url

__all__ = ["browser", "built_site", "faults", "new_page", "page", "site_url"]
