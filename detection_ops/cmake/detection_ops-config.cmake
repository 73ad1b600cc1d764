# Defines detection_ops::detection_ops: the library, its header and LibTorch.
if(TARGET detection_ops::detection_ops)
  return()
endif()

get_filename_component(_detection_ops_package "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
add_library(detection_ops::detection_ops INTERFACE IMPORTED)
target_include_directories(detection_ops::detection_ops INTERFACE
  "${_detection_ops_package}/include")
target_compile_features(detection_ops::detection_ops INTERFACE cxx_std_17)

# Loading a library registers its ops. A program may name none of its symbols, so the linker must be
# told to keep it.
function(_detection_ops_link folder name)
  find_library(DETECTION_OPS_LIBRARY_${name} NAMES ${name} lib${name} PATHS "${folder}"
    NO_DEFAULT_PATH NO_CACHE REQUIRED)
  set(library "${DETECTION_OPS_LIBRARY_${name}}")
  target_link_libraries(detection_ops::detection_ops INTERFACE "${library}")
  if(NOT WIN32 AND NOT APPLE)
    target_link_libraries(detection_ops::detection_ops INTERFACE
      "-Wl,--push-state,--no-as-needed,\"${library}\",--pop-state")
  endif()
endfunction()

_detection_ops_link("${_detection_ops_package}" detection_ops)
if(MSVC) # which keeps a library for a symbol: detection_ops::library::has_cuda
  target_link_options(detection_ops::detection_ops INTERFACE
    "/INCLUDE:?has_cuda@library@detection_ops@@YA_NXZ")
endif()

if(TARGET torch) # the project has called find_package(Torch)
  target_link_libraries(detection_ops::detection_ops INTERFACE torch)
  return()
endif()

# For a CUDA LibTorch, find_package(Torch) demands a whole toolkit, which calling it does not need.
# CMAKE_PREFIX_PATH comes before the PyTorch beside the package. The suffix leads back from
# torch.utils.cmake_prefix_path.
find_path(DETECTION_OPS_LIBTORCH include/ATen/core/Tensor.h
  HINTS "${_detection_ops_package}/../torch" PATH_SUFFIXES ../.. DOC "LibTorch's folder")
if(NOT DETECTION_OPS_LIBTORCH)
  set(detection_ops_FOUND FALSE)
  set(detection_ops_NOT_FOUND_MESSAGE "LibTorch was not found: add its folder to CMAKE_PREFIX_PATH")
  return()
endif()
target_include_directories(detection_ops::detection_ops INTERFACE
  "${DETECTION_OPS_LIBTORCH}/include" "${DETECTION_OPS_LIBTORCH}/include/torch/csrc/api/include")
target_compile_features(detection_ops::detection_ops INTERFACE cxx_std_20)
_detection_ops_link("${DETECTION_OPS_LIBTORCH}/lib" torch)
_detection_ops_link("${DETECTION_OPS_LIBTORCH}/lib" torch_cpu)
_detection_ops_link("${DETECTION_OPS_LIBTORCH}/lib" c10)
