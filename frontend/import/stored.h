#pragma once

#include <memory>
#include <string>

#include "frit/frontend/import/load.h"

namespace frit::frontend {

// An importer for one of the IR's own stored forms, whose module `read` gives as it was written.
Importer StoredFormImporter(std::string extension, std::string description,
                            std::unique_ptr<Module> (*read)(const MappedFile& file));

}  // namespace frit::frontend
