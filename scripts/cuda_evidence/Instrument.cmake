# Included by the `coverage` preset. Counts lines in the CUDA sources only, so that all other objects stay the same.
function(instrument_cuda_sources directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_filename_component(source ${source} ABSOLUTE BASE_DIR ${directory})
      file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
      # As CUDA_SOURCE in coverage.py, which fails if one of its files has no counts.
      if(name MATCHES "(^|/)cuda/|\\.cu$" AND NOT name MATCHES "^(tests|examples)/")
        set_property(SOURCE ${source} DIRECTORY ${directory} APPEND PROPERTY
                     COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:--coverage;-O0>")
        set_property(SOURCE ${source} DIRECTORY ${directory} PROPERTY SKIP_PRECOMPILE_HEADERS ON)  # made for other flags
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    instrument_cuda_sources(${child})
  endforeach()
endfunction()

add_link_options(--coverage)
cmake_language(DEFER CALL instrument_cuda_sources ${PROJECT_SOURCE_DIR})
