"""The functions that notebooks call, which `gpulearn` exports."""
