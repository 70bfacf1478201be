find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE cubemm::cubemm Python::NumPy)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(_core PRIVATE CUBEMM_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION cubemm)
else()
  # Beside the sources, so that the checkout's python/ folder is importable.
  set(CUBEMM_PYTHON_DIR ${PROJECT_SOURCE_DIR}/python/cubemm CACHE PATH "Where the extension goes")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CUBEMM_PYTHON_DIR})
endif()
target_compile_options(nanobind-static PRIVATE -w)
