#include "frit/frontend/import/load.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/serialize.h"

namespace frit::frontend {
namespace {

const bool kRegistered =
    RegisterImporter({.extension = ".fritpb",
                      .description = "Frit's protobuf form",
                      .import = [](const MappedFile& file, const LoadOptions&) {
                        return Program(OrThrow(DeserializeModule(file.contents(), file.path())));
                      }});

}  // namespace
}  // namespace frit::frontend
