# Every example checks its own result, so each is also a test.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE cubemm::cubemm)
  add_test(NAME Example.${name} COMMAND ${name})
endforeach()
