#pragma once

#include <memory>
#include <string>

#include "frit/frontend/import/load.h"

namespace frit::frontend {

// Gives the file's module. If there are `hints`, it may give them to the symbols, so that the
// guards which the file does not state are worked out for those sizes.
using ReadStoredForm = std::unique_ptr<Module> (*)(const MappedFile& file, const Ints& hints);

// An importer for one of the IR's own stored forms.
Importer StoredFormImporter(std::string extension, std::string description, ReadStoredForm read);

}  // namespace frit::frontend
