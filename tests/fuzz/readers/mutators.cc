#include "frit/tests/fuzz/readers/mutators.h"

#include <zip.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "frit/ir/io/json.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/unknown_field_set.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace frit::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

int64_t AnyNumber(Dice& dice) {
  if (dice.OneIn(2)) return dice.Below(12) - 3;
  const int64_t power = int64_t{1} << dice.Pick<int>({7, 15, 16, 20, 24, 31, 32, 40, 47, 62});
  return dice.Pick<int64_t>(
      {power, power - 1, power + 1, -power, INT64_MAX, INT64_MIN, INT64_MAX - 1});
}

std::string MutatedBytes(std::string bytes, size_t growth = 64) {
  const size_t size = bytes.size();
  if (size + growth == 0) return bytes;
  bytes.resize(size + growth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

// Replaces a number, or a word by another of the text.
std::string MutatedText(std::string text, Dice& dice) {
  std::vector<std::string_view> words;
  const auto is_of_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-';
  };
  for (auto end = text.begin(); end != text.end();) {
    const auto start = std::find_if(end, text.end(), is_of_word);
    end = std::find_if_not(start, text.end(), is_of_word);
    if (start != end) words.emplace_back(start, end);
  }
  if (words.empty() || dice.OneIn(4)) return MutatedBytes(text);
  const std::string_view word = dice.Pick(words);
  const bool is_number = word[0] == '-' || absl::ascii_isdigit(word[0]);
  return text.replace(word.data() - text.data(), word.size(),
                      is_number ? absl::StrCat(AnyNumber(dice)) : std::string(dice.Pick(words)));
}

std::string MutatedJson(const std::string& text, Dice& dice) {
  absl::StatusOr<Json> root = Guard([&] { return ParseJson(text); });
  if (!root.ok() || dice.OneIn(20)) return MutatedText(text, dice);
  std::vector<std::pair<std::string, Json*>> nodes = {{"", &*root}};
  for (size_t next = 0; next < nodes.size(); ++next) {
    const auto [key, node] = nodes[next];
    if (!node->is_structured()) continue;
    for (const auto& item : node->items()) {
      if (item.key() != "metadata")
        nodes.emplace_back(node->is_array() ? key + "[]" : item.key(), &item.value());
    }
  }
  auto [key, node] = dice.Pick(nodes);
  for (int tries = dice.OneIn(2) ? 20 : 0; tries > 0 && !node->is_number(); --tries)
    std::tie(key, node) = dice.Pick(nodes);
  if (node->is_number() && !dice.OneIn(8)) {
    *node = AnyNumber(dice);
  } else if (node->is_boolean()) {
    *node = !node->get<bool>();
  } else if (node->is_string() && dice.OneIn(3)) {
    *node = MutatedText(node->get<std::string>(), dice);
  } else if (node->is_array() && !node->empty() && dice.OneIn(2)) {
    const int64_t index = dice.Below(std::ssize(*node));
    dice.OneIn(2) ? node->erase(index) : node->push_back(Json((*node)[index]));
  } else {
    if (!dice.OneIn(8)) std::erase_if(nodes, [&](const auto& other) { return other.first != key; });
    *node = Json(*dice.Pick(nodes).second);
  }
  return root->dump(-1, ' ', false, Json::error_handler_t::replace);
}

// It needs no schema: bytes that parse as a message are most often taken for one.
std::string MutatedMessage(const std::string& bytes, Dice& dice, std::vector<std::string>& seen) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes) || fields.empty() || dice.OneIn(30)) {
    if (!seen.empty() && dice.OneIn(4)) return dice.Pick(seen);
    if (dice.OneIn(2)) return MutatedBytes(bytes);
    uint8_t number[10];
    const int64_t value = AnyNumber(dice);
    // As an element of raw data, or of a packed list.
    if (bytes.size() >= 8 && bytes.size() % 8 == 0 && dice.OneIn(2)) {
      return std::string(bytes).replace(dice.Below(std::ssize(bytes) / 8) * 8, 8,
                                        reinterpret_cast<const char*>(&value), 8);
    }
    uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, number);
    return std::string(bytes).replace(dice.Below(std::ssize(bytes) + 1), dice.Below(2),
                                      std::string(number, end));
  }
  int index = static_cast<int>(dice.Below(fields.field_count()));
  const auto weight = [&](int of) {
    const UnknownField& field = fields.field(of);
    return field.type() == UnknownField::TYPE_LENGTH_DELIMITED
               ? std::min<int64_t>(std::ssize(field.length_delimited()) + 1, 200)
               : 10;
  };
  for (int64_t other = 0, total = 0; other < fields.field_count(); ++other) {
    total += weight(other);
    if (dice.Below(total) < weight(other)) index = other;
    if (fields.field(other).type() == UnknownField::TYPE_LENGTH_DELIMITED)
      seen.emplace_back(fields.field(other).length_delimited());
  }
  UnknownField& field = *fields.mutable_field(index);
  if (dice.OneIn(25)) {
    fields.DeleteSubrange(index, 1);
  } else if (dice.OneIn(25)) {
    UnknownFieldSet copy;
    copy.AddField(field);
    fields.MergeFrom(copy);
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(AnyNumber(dice));
  } else if (field.type() == UnknownField::TYPE_FIXED32) {
    field.set_fixed32(
        std::bit_cast<uint32_t>(dice.Pick<float>({0, -1, 1e-30f, 1e30f, NAN, INFINITY})));
  } else if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
    field.set_length_delimited(MutatedMessage(std::string(field.length_delimited()), dice, seen));
  }
  std::string result;
  return fields.SerializeToString(&result) ? result : bytes;
}

std::string MutatedArchive(const std::string& bytes, Dice& dice) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* archive = zip_open_from_source(source, 0, nullptr);
  if (archive == nullptr) {
    zip_source_free(source);
    return MutatedBytes(bytes);
  }
  std::vector<zip_stat_t> entries;
  for (int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive, index, 0, &entry) != 0 || entry.size > bytes.size()) continue;
    const std::string_view name = entry.name;
    entries.insert(entries.end(),
                   name.ends_with("model.json") ? 60
                   : name.ends_with(".json")    ? 6
                                                : 1,
                   entry);
  }
  std::string result = bytes;
  std::string text;
  const zip_stat_t entry = entries.empty() ? zip_stat_t() : dice.Pick(entries);
  if (zip_file_t* file = zip_fopen_index(archive, entry.index, 0)) {
    text.resize(entry.size);
    zip_fread(file, text.data(), text.size());
    zip_fclose(file);
    text = MutatedJson(text, dice);
    zip_source_t* replacement = zip_source_buffer(archive, text.data(), text.size(), 0);
    if (zip_file_replace(archive, entry.index, replacement, 0) != 0) zip_source_free(replacement);
    zip_set_file_compression(archive, entry.index, ZIP_CM_STORE, 0);
  }
  zip_source_keep(source);
  zip_stat_t written;
  if (zip_close(archive) != 0) {
    zip_discard(archive);
  } else if (zip_source_stat(source, &written) == 0 && zip_source_open(source) == 0) {
    result.resize(written.size);
    zip_source_read(source, result.data(), result.size());
    zip_source_close(source);
  }
  zip_source_free(source);
  return result;
}

template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

uint64_t SizeAt(const std::string& bytes, size_t offset) {
  uint64_t size = UINT64_MAX;
  if (bytes.size() >= offset + sizeof size) std::memcpy(&size, bytes.data() + offset, sizeof size);
  return size;
}

std::string MutatedSafetensors(const std::string& bytes, Dice& dice) {
  const uint64_t size = SizeAt(bytes, 0);
  if (size > bytes.size() - 8) return MutatedBytes(bytes);
  const std::string header = MutatedJson(bytes.substr(8, size), dice);
  return BytesOf(header.size()) + header + bytes.substr(8 + size);
}

// The layout is in docs/deploying.md.
std::string MutatedCompiledFile(const std::string& bytes, Dice& dice) {
  const uint64_t size = SizeAt(bytes, 16);
  if (size > bytes.size() || RoundUp(32 + size, 64) > std::ssize(bytes)) return MutatedBytes(bytes);
  std::string index = bytes.substr(32, size);
  std::string data = bytes.substr(RoundUp(32 + size, 64));
  if (dice.OneIn(2)) {
    index = MutatedJson(index, dice);
  } else {
    // The graph comes first.
    const std::string start = MutatedBytes(data.substr(0, 1024), /*growth=*/0);
    data.replace(0, start.size(), start);
  }
  const std::string rest = index + std::string(-(32 + index.size()) % 64, '\0') + data;
  return bytes.substr(0, 12) + BytesOf(absl::ComputeCrc32c(rest)) + BytesOf(index.size()) +
         BytesOf(data.size()) + rest;
}

}  // namespace

std::string Mutated(std::string_view extension, std::string contents, Dice& dice) {
  if (contents.size() < 32 || dice.OneIn(10)) return MutatedBytes(std::move(contents));
  if (extension == ".npy" || extension == ".npz") return MutatedBytes(std::move(contents));
  if (extension == ".frit") return MutatedText(std::move(contents), dice);
  if (extension == ".pt2") return MutatedArchive(contents, dice);
  if (extension == ".safetensors") return MutatedSafetensors(contents, dice);
  if (extension == ".fritx") return MutatedCompiledFile(contents, dice);
  std::vector<std::string> seen;
  return MutatedMessage(contents, dice, seen);
}

}  // namespace frit::fuzz
