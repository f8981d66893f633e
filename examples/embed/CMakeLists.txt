# A project that uses an installed moonloop:  cmake -S examples/embed -B build/cmake
cmake_minimum_required(VERSION 3.13)
project(frame_loop C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(MOONLOOP REQUIRED IMPORTED_TARGET moonloop lua5.4)

add_executable(frame_loop frame_loop.c)
target_link_libraries(frame_loop PRIVATE PkgConfig::MOONLOOP)
