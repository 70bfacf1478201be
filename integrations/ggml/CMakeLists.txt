# The llama.cpp plug-in. `make llama` builds llama.cpp first, and then this.
set(LLAMA_SOURCE "" CACHE PATH "llama.cpp's source tree")
set(LLAMA_BUILD "" CACHE PATH "Its build folder, with shared libraries")

add_library(host INTERFACE)
target_include_directories(host SYSTEM INTERFACE ${LLAMA_SOURCE}/ggml/include ${LLAMA_SOURCE}/ggml/src
                                                 ${LLAMA_BUILD}/ggml/src)
target_link_libraries(host INTERFACE ${LLAMA_BUILD}/bin/libggml.so ${LLAMA_BUILD}/bin/libggml-base.so)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ggml-cubemm MODULE ${sources})
target_compile_options(ggml-cubemm PRIVATE -Wno-missing-field-initializers)
target_link_libraries(ggml-cubemm PRIVATE cubemm::cpu host OpenMP::OpenMP_CXX)
# It is never unloaded, since threads keep workspace that its code must free.
target_link_options(ggml-cubemm PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:-z,defs)
# With no run path, it can only use the ggml that its host has loaded.
set_target_properties(ggml-cubemm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${LLAMA_BUILD}
                                             CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)

if(CUBEMM_TESTS)
  add_subdirectory(../../tests/ggml tests)
endif()
