# All of bench as a library: for a project's own families, and for Python.
add_library(layerbench SHARED entry.cpp family.cpp)
target_link_libraries(layerbench PRIVATE all_families gpu)
target_link_options(layerbench PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--no-undefined)
# Without CMake's -Dlayerbench_EXPORTS, which the precompiled headers lack.
set_target_properties(layerbench PROPERTIES DEFINE_SYMBOL "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/layerbench)

# So that PYTHONPATH=build/python is all that a checkout needs.
file(GLOB python_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/layerbench/*.py)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/layerbench)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/python/layerbench/include SYMBOLIC)
foreach(file IN LISTS python_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${PROJECT_BINARY_DIR}/python/layerbench/${name} SYMBOLIC)
endforeach()
