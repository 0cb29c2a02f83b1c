#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "frit/ir/io/files.h"
#include "frit/python/extension/conversions.h"

// The functions of frit._native that read files.
namespace frit::python {

MappedFile ReadFile(int64_t descriptor, const std::string& path);
int64_t SizeOf(const MappedFile& file);
nb::bytes PartOf(const MappedFile& file, int64_t offset, int64_t bytes);
// These list the file, and then each file of external data that has been read with it.
std::vector<nb::bytes> PathsOf(const MappedFile& file);
Ints ChecksumsOf(const MappedFile& file);

// Whole or not at all.
void WriteFile(const MappedFile& file, const std::string& path);

NamedTensors ReadTensors(const std::string& path);
// The same, but it takes one array with no name too.
NamedTensors ReadExamples(const std::string& path);
std::vector<nb::bytes> PathsOfTensors(const std::string& path);

}  // namespace frit::python
