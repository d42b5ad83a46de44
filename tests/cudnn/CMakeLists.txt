# The real cuDNN judges the product's graphs and compiles their kernels, with no GPU.
add_library(absent_driver SHARED driver.cpp)
# In a folder of its own, where no real executable looks for libraries.
set_target_properties(absent_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY driver)

add_executable(cudnn_tests plans_test.cpp)
add_dependencies(cudnn_tests absent_driver)
target_link_libraries(cudnn_tests PRIVATE kernels gpu GTest::gmock_main)
use_precompiled_headers(test_pch cudnn_tests)
set(driver LAYERBENCH_DRIVER=$<TARGET_FILE:absent_driver>)
add_suite(cudnn ${CMAKE_COMMAND} -E env ${driver} $<TARGET_FILE:cudnn_tests> --gtest_filter=-*Missing*)

# Empty files hide the real libraries.
foreach(library cudnn nvrtc)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/without_${library})
  foreach(suffix "" .9 .12 .13)
    file(WRITE ${folder}/lib${library}.so${suffix} "")
  endforeach()
  add_suite(cudnn.without_${library} ${CMAKE_COMMAND} -E env ${driver} LD_LIBRARY_PATH=${folder}:$ENV{LD_LIBRARY_PATH}
            LAYERBENCH_MISSING=lib${library}.so $<TARGET_FILE:cudnn_tests> --gtest_filter=*Missing*H100)
endforeach()
