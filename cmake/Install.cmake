include(GNUInstallDirs)

# install(TARGETS) can't rename. These plain copies keep the build's RPATH, which names the folders of libraries outside
# the system's paths and none of the project's own.
install(PROGRAMS $<TARGET_FILE:bench> TYPE BIN RENAME layerbench)
install(PROGRAMS $<TARGET_FILE:bench-report> TYPE BIN RENAME layerbench-report)
foreach(program layerbench layerbench-report)
  install(FILES scripts/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
endforeach()
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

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
