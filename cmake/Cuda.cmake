# Sets HAVE_CUDA, HAVE_NCCL and HAVE_CUDNN, and defines the target `nvidia_headers`.
set(HAVE_CUDA OFF)
set(HAVE_NCCL OFF)
set(HAVE_CUDNN OFF)
if(NOT LAYERBENCH_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE nvcc_says ERROR_QUIET)
  if(nvcc_says MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    set(CMAKE_CUDA_COMPILER ${NVCC} CACHE FILEPATH "")
  elseif(LAYERBENCH_CUDA STREQUAL AUTO)
    message(STATUS "No nvcc of CUDA 12 or later was found: building without CUDA")
    return()
  endif()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(choose_architectures ON)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
set(HAVE_CUDA ON)
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")  # for the host, which only launches; kernels are optimised regardless

if(choose_architectures)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE status ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" architectures "${capabilities}")
  if(status EQUAL 0 AND architectures)
    string(REPLACE "." "" architectures "${architectures}")
    list(REMOVE_DUPLICATES architectures)
    # From Blackwell on, only code for the very chip has the instruction that converts to fp4.
    list(TRANSFORM architectures APPEND a REGEX "^1..$")
  elseif(CUDAToolkit_VERSION VERSION_LESS 12.8)
    set(architectures 80-real 90)
  else()
    set(architectures 80-real 90-real 100)  # the last with PTX, for later GPUs
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures" FORCE)
endif()
message(STATUS "CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")

# CMake before 3.25.2 doesn't know that nvcc has C++20, so it is kept from choosing a standard.
set(CMAKE_CUDA_STANDARD_DEFAULT "")
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;-lineinfo>")
if(LAYERBENCH_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

# The toolkit doesn't include NCCL.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_HOME ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  set(HAVE_NCCL ON)
  target_include_directories(nvidia_headers SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
else()
  message(STATUS "NCCL was not found (NCCL_HOME names its folder): building without it")
endif()

# Nor cuDNN, which is loaded when a case first needs it, or the headers of its frontend, which are a project apart.
# CUDNN_HOME may also be a folder that pip has put their wheels in.
find_path(CUDNN_INCLUDE_DIR cudnn_version.h HINTS ENV CUDNN_HOME ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include nvidia/cudnn/include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS ENV CUDNN_HOME ${CUDAToolkit_LIBRARY_DIR}
             PATH_SUFFIXES lib nvidia/cudnn/lib)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend_version.h HINTS ENV CUDNN_HOME ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_path(NVRTC_INCLUDE_DIR nvrtc.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_HOME
          PATH_SUFFIXES nvidia/cu13/include nvidia/cuda_nvrtc/include)

# MAJOR.MINOR from a header's macros, or 0.
function(read_version header result)
  set(lines "0")
  if(EXISTS ${header})
    file(STRINGS ${header} lines REGEX "^#define CUDNN_(FRONTEND_)?(MAJOR|MINOR)(_VERSION)? +[0-9]+$")
  endif()
  list(TRANSFORM lines REPLACE ".* " "")
  list(JOIN lines . version)
  set(${result} ${version} PARENT_SCOPE)
endfunction()

read_version(${CUDNN_INCLUDE_DIR}/cudnn_version.h cudnn_version)
read_version(${CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend_version.h frontend_version)
if(NOT CUDNN_LIBRARY OR cudnn_version VERSION_LESS 9.15)
  message(STATUS "cuDNN 9.15 or later was not found (CUDNN_HOME names its folder): building without it")
elseif(frontend_version VERSION_LESS 1.35 OR NOT NVRTC_INCLUDE_DIR)
  message(STATUS "cudnn-frontend 1.35 or later, or nvrtc.h, was not found (see docs/installing.md): building without cuDNN")
else()
  set(HAVE_CUDNN ON)
  cmake_path(GET CUDNN_LIBRARY PARENT_PATH CUDNN_LIBRARY_DIR)
endif()
