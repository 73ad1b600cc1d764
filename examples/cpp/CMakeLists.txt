cmake_minimum_required(VERSION 3.21)
project(detect LANGUAGES CXX)

find_package(detection_ops 0.1 REQUIRED)

add_executable(detect detect.cpp)
target_compile_features(detect PRIVATE cxx_std_20)
target_link_libraries(detect PRIVATE detection_ops::detection_ops)
