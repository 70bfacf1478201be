include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/cubemm)

install(TARGETS cubemm cubemm_cpu cubemm_ascend EXPORT cubemm-targets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT cubemm-targets NAMESPACE cubemm:: DESTINATION ${package_dir})
write_basic_package_version_file(cubemm-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/cubemm-config.cmake ${PROJECT_BINARY_DIR}/cubemm-config-version.cmake
        DESTINATION ${package_dir})
