project(
  'elmfast', 'c', 'cython',
  version: '0.3.0',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'buildtype=release'],
)

py = import('python').find_installation(pure: false)

subdir('src/_ext')

# Meson excludes by exact path only, so Python lists the caches that a used checkout holds.
caches = run_command(
  py, '-c', 'import glob, sys; print(*glob.glob("**/__pycache__", root_dir=sys.argv[1], recursive=True))',
  meson.current_source_dir() / 'src/elmfast',
  check: true,
).stdout().split()
install_subdir(
  'src/elmfast',
  exclude_directories: caches,
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
)
