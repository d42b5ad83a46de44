# cmake -B build && cmake --build build && build/axpy
cmake_minimum_required(VERSION 3.22)
project(axpy LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
find_package(layerbench REQUIRED)
add_executable(axpy axpy.cpp)
target_link_libraries(axpy PRIVATE layerbench::main)
