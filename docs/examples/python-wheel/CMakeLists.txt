cmake_minimum_required(VERSION 3.21)
project(tally C)
find_package(Python REQUIRED COMPONENTS Development.Module)

add_compile_options(-fopenmp -fopenmp-targets=${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
add_link_options(LINKER:--export-device-code)
set(CMAKE_INSTALL_RPATH $ORIGIN)

add_library(total SHARED total.c)
foreach(name ones tens)
  python_add_library(${name} MODULE ${name}.c)
  target_link_libraries(${name} PRIVATE total)
endforeach()

# The extra link. It has no code of its own, and makes one device image for both modules.
file(TOUCH ${CMAKE_BINARY_DIR}/empty.c)
add_library(joined SHARED ${CMAKE_BINARY_DIR}/empty.c)
target_link_libraries(joined PRIVATE -L. -l:ones.so -l:tens.so)
add_dependencies(joined ones tens)

install(TARGETS total ones tens joined DESTINATION tally)
