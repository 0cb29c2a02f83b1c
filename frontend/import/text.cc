#include "frit/ir/text/text.h"

#include "frit/frontend/import/load.h"
#include "frit/ir/error.h"

namespace frit::frontend {
namespace {

const bool kRegistered =
    RegisterImporter({.extension = ".frit",
                      .description = "Frit's text IR",
                      .import = [](const MappedFile& file, const LoadOptions&) {
                        return Program(OrThrow(ParseModule(file.contents(), file.path())));
                      }});

}  // namespace
}  // namespace frit::frontend
