include(GNUInstallDirs)

# A wheel has all but the programs within its package.
if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_DATADIR ${SKBUILD_DATA_DIR}/share)
  set(library_folder layerbench)
  set(header_folder layerbench/include)
else()
  set(library_folder lib)
  set(header_folder include)
  set(python_folder lib/python3/dist-packages/layerbench)
  install(DIRECTORY python/layerbench/ DESTINATION ${python_folder} PATTERN __pycache__ EXCLUDE)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
  file(CREATE_LINK ../../../liblayerbench.so ${PROJECT_BINARY_DIR}/links/liblayerbench.so SYMBOLIC)
  file(CREATE_LINK ../../../../include ${PROJECT_BINARY_DIR}/links/include SYMBOLIC)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/links/ DESTINATION ${python_folder})
  install(FILES README.md TYPE DOC)
  install(DIRECTORY docs examples TYPE DOC)
endif()

# install(TARGETS) can't rename. These plain copies keep the build's RPATH, which names the folders of libraries outside
# the system's paths and none of the project's own.
install(PROGRAMS $<TARGET_FILE:bench> TYPE BIN RENAME layerbench)
install(PROGRAMS $<TARGET_FILE:bench-report> TYPE BIN RENAME layerbench-report)
install(FILES $<TARGET_FILE:layerbench> DESTINATION ${library_folder})
foreach(program layerbench layerbench-report)
  install(FILES scripts/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
endforeach()

# With DLPack's header, so that a plug-in needs nothing else.
install(DIRECTORY include/layerbench DESTINATION ${header_folder})
install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION ${header_folder}/layerbench)
file(RELATIVE_PATH to_headers /${library_folder}/cmake/layerbench /${header_folder})
configure_file(cmake/layerbench-config.cmake.in layerbench-config.cmake @ONLY)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(layerbench-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/layerbench-config.cmake ${PROJECT_BINARY_DIR}/layerbench-config-version.cmake
        DESTINATION ${library_folder}/cmake/layerbench)

set(CPACK_GENERATOR TGZ)
if(NOT CPACK_PACKAGE_CONTACT)
  set(CPACK_PACKAGE_CONTACT ${PROJECT_NAME})  # a .deb must have one
endif()
set(CPACK_PACKAGE_VENDOR ${PROJECT_NAME})
set(CPACK_PACKAGE_FILE_NAME ${PROJECT_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Runs on CUDA or on the CPU, alone or under MPI, and judges and charts the results.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(LAYERBENCH_MPI)
  set(CPACK_LAYERBENCH_MPIEXEC ${MPIEXEC_EXECUTABLE})
endif()
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/DebianLauncher.cmake)
# No target package_source, which would pack build folders and lose the revision: `git archive` makes source archives.
set(CPACK_SOURCE_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CMakeFiles/CPackSourceConfig.cmake)
include(CPack)
