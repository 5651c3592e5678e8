# Lets another project say find_package(kvfork) and link kvfork::kvfork.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/kvfork")
file(WRITE "${PROJECT_BINARY_DIR}/kvforkConfig.cmake" [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/kvforkTargets.cmake")
]])
write_basic_package_version_file("${PROJECT_BINARY_DIR}/kvforkConfigVersion.cmake"
                                 COMPATIBILITY AnyNewerVersion)

install(TARGETS kvfork EXPORT kvforkTargets)
install(DIRECTORY include/kvfork TYPE INCLUDE)
install(EXPORT kvforkTargets NAMESPACE kvfork:: DESTINATION "${package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/kvforkConfig.cmake"
              "${PROJECT_BINARY_DIR}/kvforkConfigVersion.cmake" DESTINATION "${package_folder}")
install(FILES LICENSE NOTICE TYPE DOC)
