cmake_minimum_required(VERSION 3.21)
project(shapes CXX)

add_compile_options(-fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
add_link_options(LINKER:--export-device-code) # harmless on the program

add_library(visits visits.cpp)
add_library(shapes shapes.cpp)
target_link_libraries(shapes PUBLIC visits)
add_executable(app main.cpp)
target_link_libraries(app PRIVATE shapes)
