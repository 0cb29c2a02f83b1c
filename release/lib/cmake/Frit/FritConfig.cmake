# find_package(Frit) defines Frit::frit, the whole library, and Frit::frit_runtime, which only loads
# and runs .fritx files.

get_filename_component(_frit_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

foreach(_frit_library frit frit_runtime)
  if(TARGET Frit::${_frit_library})
    continue()
  endif()
  add_library(Frit::${_frit_library} SHARED IMPORTED)
  set_target_properties(Frit::${_frit_library} PROPERTIES
    # A linker script, which names other files of its folder.
    IMPORTED_LOCATION "${_frit_root}/lib/lib${_frit_library}.so"
    IMPORTED_SONAME "lib${_frit_library}.so.0"
    INTERFACE_LINK_DIRECTORIES "${_frit_root}/lib"
    INTERFACE_INCLUDE_DIRECTORIES "${_frit_root}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    # libfrit contains the runtime, so CMake refuses a target that would link both.
    COMPATIBLE_INTERFACE_STRING FRIT_LIBRARY
    INTERFACE_FRIT_LIBRARY ${_frit_library})
endforeach()

unset(_frit_library)
unset(_frit_root)
