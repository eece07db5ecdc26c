cmake_minimum_required(VERSION 3.16.3...3.19.7 FATAL_ERROR)
project(WeakSup)

set(EXTENSION_CATEGORY "Segmentation")
set(EXTENSION_CONTRIBUTORS "The monai_weaksup developers")
set(EXTENSION_DESCRIPTION "Segment with MONAI bundles, complete strokes, and collect them for training.")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(WeakSup)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
