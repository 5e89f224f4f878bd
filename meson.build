project(
  'fasmtfl',
  'c',
  'cython',
  meson_version: '>=1.2',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# Directives are flags because a header comment does not reach inlines from a .pxd file.
checked = get_option('b_sanitize').contains('address') ? 'True' : 'False'
cython_args = [
  '-Xboundscheck=' + checked,
  '-Xinitializedcheck=' + checked,
  '-Xwraparound=False',
  '-Xcdivision=True',
  '-I' + meson.project_source_root() / 'src',
]

# Enough to vectorise sums and square roots; unlike -ffast-math, NaN and infinity still work.
c_args = cc.get_supported_arguments(
  '-fno-math-errno',
  '-fno-trapping-math',
  '-fno-signed-zeros',
  '-fassociative-math',
  '-ffp-contract=fast',
  '--param=tree-reassoc-width=1',
  '-Wno-attributes',
)
if cc.get_id() == 'clang'
  # Cython marks inline functions as maybe unused, and Clang refuses to clone those.
  c_args += ['-DCYTHON_INLINE=inline', '-Wno-unused-function']
endif

module_folders = {
  '_columns': 'core',
  '_edges': 'fas',
  '_fas': 'fas',
  '_kernels': 'fas',
  '_links': 'fas',
  '_ordinal': 'study',
  '_ranks': 'core',
  '_rvm': 'kernel',
  '_rvm_linalg': 'kernel',
}

foreach name, folder : module_folders
  py.extension_module(
    name,
    'src' / folder / name + '.pyx',
    cython_args: cython_args + ['--module-name', 'fasmtfl.' + name],
    c_args: c_args,
    include_directories: 'src',
    install: true,
    subdir: 'fasmtfl',
  )
endforeach

# install_subdir takes no patterns, and would ship whatever Python has cached in the checkout.
caches = run_command(
  py,
  '-c',
  'import glob; print(*glob.glob("**/__pycache__", root_dir="fasmtfl", recursive=True))',
  check: true,
).stdout().split()
install_subdir('fasmtfl', install_dir: py.get_install_dir(), exclude_directories: caches)
