# An ordinary CUDA project with relocatable device code. It knows nothing of pylinkwrap.
cmake_minimum_required(VERSION 3.25)
project(shapes CXX CUDA)

set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)

add_library(visits visits.cu)
add_library(shapes shapes.cu)
target_link_libraries(shapes PUBLIC visits)
add_executable(app main.cu)
target_link_libraries(app PRIVATE shapes)
