project(
  'elmfast', 'c', 'cython',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'buildtype=release'],
)

py = import('python').find_installation(pure: false)

subdir('src/_ext')
install_subdir(
  'src/elmfast',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
)
