cmake_minimum_required(VERSION 3.24)
project(
  cubemm
  VERSION 0.1.0
  DESCRIPTION "MX-quantised grouped matmul for CPUs"
  LANGUAGES CXX)

option(CUBEMM_TESTS "Build the C++ tests, examples and benchmark" OFF)
option(CUBEMM_LLAMA "Build the llama.cpp plug-in, as `make llama` does" OFF)
option(CUBEMM_PYTHON "Build the Python extension" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(GNUInstallDirs)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# The kernels say where to fuse a multiply and an add; the compiler must not choose for them.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-semantic-interposition)

include(cmake/isa.cmake)
target_include_directories(cubemm_isa PRIVATE include src)

# The two products: the CPU library, and the Ascend components, which also run on it.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/core/*.cpp src/cpu/*.cpp src/ops/*.cpp)
list(REMOVE_ITEM cpu_sources ${CUBEMM_ISA_SOURCES})
add_library(cubemm_cpu STATIC ${cpu_sources} $<TARGET_OBJECTS:cubemm_isa>)
target_compile_features(cubemm_cpu PUBLIC cxx_std_20)
target_include_directories(
  cubemm_cpu
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(cubemm_cpu PRIVATE OpenMP::OpenMP_CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND avx2 IN_LIST CUBEMM_ISAS)
  # GCC clears large structs with `rep stos`, whose start-up time shows in short calls.
  target_compile_options(cubemm_cpu PRIVATE -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign)
endif()

file(GLOB_RECURSE ascend_sources CONFIGURE_DEPENDS src/ascend/*.cpp)
add_library(cubemm_ascend STATIC ${ascend_sources})
target_include_directories(cubemm_ascend PRIVATE src)
target_link_libraries(cubemm_ascend PUBLIC cubemm_cpu)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Clang blames callers of std::stable_sort for a deprecated call inside libstdc++ 12.
  target_compile_options(cubemm_ascend PRIVATE -Wno-deprecated-declarations)
endif()

add_library(cubemm INTERFACE)
target_link_libraries(cubemm INTERFACE cubemm_ascend cubemm_cpu)
add_library(cubemm::cubemm ALIAS cubemm)
foreach(part cpu ascend)
  add_library(cubemm::${part} ALIAS cubemm_${part})
  set_target_properties(cubemm_${part} PROPERTIES EXPORT_NAME ${part})
endforeach()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(CUBEMM_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(CUBEMM_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(CUBEMM_LLAMA)
  add_subdirectory(integrations/ggml)
endif()
