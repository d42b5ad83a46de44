cmake_minimum_required(VERSION 3.22)
project(layerbench VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Checked microbenchmarks of transformer operators and their communication")

set(LAYERBENCH_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")
option(LAYERBENCH_CPU "Build the CPU back end" ON)
option(LAYERBENCH_MPI "Build with MPI" ON)
option(LAYERBENCH_TESTS "Build the tests" OFF)
option(LAYERBENCH_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Compiler.cmake)
include(cmake/BuildTime.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
if(NOT LAYERBENCH_CPU AND NOT HAVE_CUDA)
  message(FATAL_ERROR "There is no back end to build: LAYERBENCH_CPU is off, and CUDA is off or was not found")
endif()

file(GENERATE OUTPUT generated/build_config.h CONTENT "#pragma once
#define LAYERBENCH_CPU $<BOOL:${LAYERBENCH_CPU}>
#define LAYERBENCH_CUDA $<BOOL:${HAVE_CUDA}>
#define LAYERBENCH_MPI $<BOOL:${LAYERBENCH_MPI}>
#define LAYERBENCH_NCCL $<BOOL:${HAVE_NCCL}>
")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_precompiled_headers(standard_pch)
add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(bench families)  # build/bench is the executable
add_subdirectory(library)
add_subdirectory(report)
use_precompiled_headers(standard_pch base harness program families bench layerbench report bench-report)
# Last, when every file has its options.
cmake_language(DEFER CALL compile_by_folder base harness program families report)
include(cmake/Install.cmake)

if(LAYERBENCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
