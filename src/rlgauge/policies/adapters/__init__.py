"""What stands between an environment and any policy: wrappers, normalizers and action ranges."""
