"""Implements `gpulearn doctor`: inspects the installation, and names each problem with its fix."""
