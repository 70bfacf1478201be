include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(
  googletest
  GIT_REPOSITORY https://github.com/google/googletest.git
  GIT_TAG release-1.12.1
  GIT_SHALLOW ON
  FIND_PACKAGE_ARGS NAMES GTest)
FetchContent_MakeAvailable(googletest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(cubemm_tests ${sources})
target_include_directories(cubemm_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cubemm_tests PRIVATE cubemm::cubemm OpenMP::OpenMP_CXX GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(cubemm_tests)

add_test(NAME InstructionSets.ShareNoFunctions
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:cubemm_isa>" -P
                 ${CMAKE_CURRENT_SOURCE_DIR}/no_shared_functions.cmake)

find_program(QEMU qemu-x86_64)
if(QEMU AND avx2 IN_LIST CUBEMM_ISAS)
  foreach(cpu_and_isa Nehalem:portable Haswell:avx2)
    string(REPLACE ":" ";" parts ${cpu_and_isa})
    list(GET parts 0 cpu)
    list(GET parts 1 isa)
    add_test(NAME Qemu.${cpu} COMMAND ${QEMU} -cpu ${cpu} $<TARGET_FILE:cubemm_tests>
                                      --gtest_filter=Linear.*)
    set_tests_properties(Qemu.${cpu} PROPERTIES ENVIRONMENT EXPECTED_ISA=${isa})
  endforeach()
endif()
