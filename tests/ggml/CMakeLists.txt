find_package(GTest REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(plugin_tests ${sources})
add_dependencies(plugin_tests ggml-cubemm)
target_compile_options(plugin_tests PRIVATE -O1)
target_compile_definitions(plugin_tests PRIVATE PLUGIN="$<TARGET_FILE:ggml-cubemm>"
                                                CPU_BACKEND="${LLAMA_BUILD}/bin/libggml-cpu.so")
target_link_libraries(plugin_tests PRIVATE host GTest::gtest_main)
set_target_properties(plugin_tests PROPERTIES ENABLE_EXPORTS ON)

# The plug-in reads its settings once, so each test needs the process of its own that this gives it.
include(GoogleTest)
gtest_discover_tests(plugin_tests TEST_PREFIX Plugin.)
