# An ordinary HIP project, which knows nothing of pylinkwrap. Its objects are linked both statically and as shared libraries.
cmake_minimum_required(VERSION 3.21)
project(particles LANGUAGES CXX HIP)

set(CMAKE_HIP_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options($<$<COMPILE_LANGUAGE:HIP>:-fgpu-rdc>)
add_link_options(-fgpu-rdc --hip-link)

foreach(name forces motion statistics)
  add_library(${name} OBJECT ${name}.hip)
endforeach()
add_library(main OBJECT main.cpp)

foreach(kind static shared)
  string(TOUPPER ${kind} type)
  add_library(forces_${kind} ${type} $<TARGET_OBJECTS:forces>)
  add_library(solver_${kind} ${type} $<TARGET_OBJECTS:motion> $<TARGET_OBJECTS:statistics>)
  target_link_libraries(solver_${kind} PUBLIC forces_${kind})
  add_executable(particles_${kind} $<TARGET_OBJECTS:main>)
  target_link_libraries(particles_${kind} solver_${kind})
  set_target_properties(particles_${kind} PROPERTIES LINKER_LANGUAGE HIP)
endforeach()
