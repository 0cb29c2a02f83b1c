#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "frit/ir/io/files.h"
#include "frit/python/extension/binding.h"

// The functions of frit._native that read files.
namespace frit::python {

MappedFile ReadFile(int64_t descriptor, const std::string& path);
int64_t SizeOf(const MappedFile& file);
Bytes PartOf(const MappedFile& file, int64_t offset, int64_t bytes);
// Of the file, and then of each companion that has been read.
std::vector<Bytes> PathsOf(const MappedFile& file);
Ints ChecksumsOf(const MappedFile& file);

NamedTensors ReadTensors(const std::string& path);
std::vector<Bytes> PathsOfTensors(const std::string& path);

}  // namespace frit::python
