project(
  'gramian',
  'c',
  'cython',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.5',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

subdir('_core')
install_subdir(
  'src/gramian',
  install_dir: py.get_install_dir(),
  exclude_directories: ['__pycache__'],
  install_tag: 'python-runtime',
)
