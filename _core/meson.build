openmp = dependency('openmp', language: 'c', required: get_option('openmp'))
if not openmp.found()
  warning('OpenMP was not found: gramian will run on one thread.')
endif
compiler = meson.get_compiler('c')
if compiler.get_argument_syntax() == 'msvc'
  error('gramian needs the vector extensions of gcc or clang. On Windows, use MinGW-w64.')
endif
libm = compiler.find_library('m', required: false)
numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true
).stdout().strip()

checked = get_option('checked')
sanitize = checked ? ['-fsanitize=address', '-fno-omit-frame-pointer', '-g'] : []
cython_args = [
  '-Xboundscheck=' + checked.to_string('True', 'False'),
  '-Xwraparound=False',
  '-Xcdivision=True',
  '-Xcpow=True',
  '-Xauto_pickle=False',
  '-Xfreethreading_compatible=True',
]
foreach directory : ['simd', 'formulas']
  cython_args += '-I' + meson.current_source_dir() / directory
endforeach
# Never -ffast-math: it would break NaN handling and vmath.pxd's rounding.
c_args = sanitize + [
  '-I' + numpy_include,
  '-DNPY_NO_DEPRECATED_API=NPY_2_6_API_VERSION',
  '-DCYTHON_INLINE=inline __attribute__((always_inline))',
  '-ffp-contract=fast',
  '-fno-math-errno',
  '-fno-trapping-math',
]
if host_machine.system() == 'windows' and compiler.get_id() == 'gcc'
  # On Windows, gcc spills wide vectors to a stack that is not aligned for them.
  c_args += '-Wa,-muse-unaligned-vector-move'
endif

# cpu.pyx tests for the same features at import.
isa_flags = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  isa_flags += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma', '-mprefer-vector-width=512'],
  }
endif

foreach isa, flags : isa_flags
  py.extension_module(
    'engine_' + isa,
    'engine.pyx',
    cython_args: cython_args + ['--module-name', 'gramian._core.engine_' + isa],
    c_args: c_args + flags,
    link_args: sanitize,
    include_directories: 'simd',
    dependencies: [openmp, libm],
    subdir: 'gramian/_core',
    install: true,
  )
endforeach

foreach name : ['cpu', 'lapack']
  py.extension_module(
    name,
    'runtime' / name + '.pyx',
    cython_args: cython_args,
    c_args: c_args,
    link_args: sanitize,
    subdir: 'gramian/_core',
    install: true,
  )
endforeach
