"""The C++ example, built with CMake against the installed package. `make test-cpp` runs these."""
