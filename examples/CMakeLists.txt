# Builds examples against Frit's archive: cmake -S examples -B build -DCMAKE_PREFIX_PATH=ARCHIVE
cmake_minimum_required(VERSION 3.16)
project(frit_examples CXX)

find_package(Frit 0.2 REQUIRED)

# Runs a .fritx file, and loads no compiler.
add_executable(deploy deploy.cc)
target_link_libraries(deploy PRIVATE Frit::frit_runtime)

# One .fritx file, many threads and any length.
find_package(Threads REQUIRED)
add_executable(embed embedding/embedder.cc embedding/main.cc)
target_link_libraries(embed PRIVATE Frit::frit_runtime Threads::Threads)

# Text from a file of frit.transformers.
add_executable(greedy generate/greedy.cc)
target_link_libraries(greedy PRIVATE Frit::frit_runtime)

# For frit --plugin.
add_library(squared_relu MODULE extension/squared_relu.cc)
target_link_libraries(squared_relu PRIVATE Frit::frit)
