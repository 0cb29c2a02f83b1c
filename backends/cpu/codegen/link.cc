#include "frit/backends/cpu/codegen/link.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "frit/backends/cpu/codegen/x86.h"
#include "frit/ir/error.h"
#include "frit/ir/tensor/shape.h"

namespace frit::cpu {
namespace {

template <typename T>
T Read(std::string_view object, size_t table, size_t position = 0) {
  T entry;
  std::memcpy(&entry, object.data() + table + position * sizeof(T), sizeof(T));
  return entry;
}

}  // namespace

std::string LinkImage(std::string_view object) {
  const auto header = Read<Elf64_Ehdr>(object, 0);
  const auto section = [&](size_t number) {
    return Read<Elf64_Shdr>(object, header.e_shoff, number);
  };
  constexpr int64_t kAbsent = -1;
  Ints starts(header.e_shnum, kAbsent);
  std::string image;
  for (const uint64_t is_code : {SHF_EXECINSTR, 0}) {
    for (size_t number = 0; number < starts.size(); ++number) {
      const Elf64_Shdr part = section(number);
      if (part.sh_type != SHT_PROGBITS || !(part.sh_flags & SHF_ALLOC) ||
          (part.sh_flags & SHF_EXECINSTR) != is_code)
        continue;
      starts[number] = RoundUp(std::ssize(image), std::max<int64_t>(part.sh_addralign, 64));
      image.resize(starts[number]);
      image.append(object.substr(part.sh_offset, part.sh_size));
    }
  }

  for (size_t number = 0; number < starts.size(); ++number) {
    const Elf64_Shdr table = section(number);
    if (table.sh_type != SHT_RELA || starts[table.sh_info] == kAbsent) continue;
    const Elf64_Shdr symbols = section(table.sh_link);
    for (size_t position = 0; position < table.sh_size / sizeof(Elf64_Rela); ++position) {
      const auto relocation = Read<Elf64_Rela>(object, table.sh_offset, position);
      const auto symbol =
          Read<Elf64_Sym>(object, symbols.sh_offset, ELF64_R_SYM(relocation.r_info));
      if (ELF64_R_TYPE(relocation.r_info) != kRelativeRelocation ||
          symbol.st_shndx >= starts.size() || starts[symbol.st_shndx] == kAbsent) {
        Throw(
            absl::StatusCode::kInternal,
            absl::StrCat("a generated kernel needs the symbol '",
                         object.data() + section(symbols.sh_link).sh_offset + symbol.st_name, "'"));
      }
      const int64_t place = starts[table.sh_info] + static_cast<int64_t>(relocation.r_offset);
      const auto distance = static_cast<int32_t>(starts[symbol.st_shndx] + symbol.st_value +
                                                 relocation.r_addend - place);
      std::memcpy(&image[place], &distance, sizeof(distance));
    }
  }
  return image;
}

}  // namespace frit::cpu
