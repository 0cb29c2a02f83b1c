#include "frit/frontend/import/stored.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/serialize.h"

namespace frit::frontend {
namespace {

const bool kRegistered = RegisterImporter(
    StoredFormImporter(".fritpb", "Frit's protobuf form", [](const MappedFile& file, const Ints&) {
      return OrThrow(DeserializeModule(file.contents(), file.path()));
    }));

}  // namespace
}  // namespace frit::frontend
