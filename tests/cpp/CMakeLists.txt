include(FetchContent)
set(INSTALL_GTEST OFF)
set(BUILD_GMOCK OFF)
FetchContent_Declare(
  googletest
  URL http://deb.debian.org/debian/pool/main/g/googletest/googletest_1.12.1.orig.tar.gz
      https://github.com/google/googletest/archive/refs/tags/release-1.12.1.tar.gz
  URL_HASH SHA256=81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2
  FIND_PACKAGE_ARGS NAMES GTest)
FetchContent_MakeAvailable(googletest)
if(TARGET gtest) # built here, not found
  target_compile_options(gtest PRIVATE -w -O0)
endif()

set(CUBEMM_TEST_FILES * CACHE STRING "The NAME of each NAME_test.cpp to build")
list(TRANSFORM CUBEMM_TEST_FILES APPEND _test.cpp OUTPUT_VARIABLE patterns)
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
add_executable(cubemm_tests ${sources} matrix.cpp)
target_compile_options(cubemm_tests PRIVATE -O1) # they take longer to compile than to run
target_include_directories(cubemm_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cubemm_tests PRIVATE cubemm::cubemm OpenMP::OpenMP_CXX GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(cubemm_tests)

add_test(NAME InstructionSets.ShareNoFunctions
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:cubemm_isa>" -P
                 ${CMAKE_CURRENT_SOURCE_DIR}/no_shared_functions.cmake)

# Each row is a CPU for QEMU, and the kernels that the library must choose on it.
if(avx2 IN_LIST CUBEMM_ISAS)
  find_program(QEMU qemu-x86_64)
  set(emulated "Nehalem portable_fp32 portable_int16" "Haswell avx2_fp32 avx2_int8 avx2_scaled_int16 avx2_int16")
elseif(CMAKE_CROSSCOMPILING)
  set(QEMU ${CMAKE_CROSSCOMPILING_EMULATOR})
  set(emulated "cortex-a53 neon_fp32 neon_int16"
               "max neon_fp32 neon_bf16 neon_dot_int8 neon_scaled_bf16 neon_dot_dense_int8")
endif()
# Under QEMU, a sanitizer's shadow map would fill the machine's memory.
if(QEMU AND NOT "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}" MATCHES -fsanitize)
  foreach(row IN LISTS emulated)
    string(REGEX MATCH "^[^ ]+" cpu ${row})
    string(REPLACE "${cpu} " "" kernels ${row})
    add_test(NAME Qemu.${cpu} COMMAND ${QEMU} -cpu ${cpu} $<TARGET_FILE:cubemm_tests>
                                      --gtest_filter=Kernels.*:Conversions.*:Linear.*:Matmul.*:Moe.*:Attention.*:Fuzz*.*)
    set_tests_properties(Qemu.${cpu} PROPERTIES ENVIRONMENT "EXPECTED_KERNELS=${kernels}")
  endforeach()
endif()
