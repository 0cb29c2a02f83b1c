#include "frit/frontend/host_ops/ordering.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>

namespace frit::frontend {
namespace {

// Keys are integers in the order that is wanted.
template <typename Key>
struct Entry {
  Key key;
  Key position;
};

// `infinity` has the bits of a float's, and is 0 for an integer.
template <typename Bits, typename Key>
void MakeKeys(const std::byte* line, int64_t length, int64_t stride, Key infinity, Key flip,
              Key* keys) {
  const auto convert = [&](int64_t step, auto key_of) {
    for (int64_t i = 0; i < length; ++i) {
      Bits bits;
      std::memcpy(&bits, line + i * step * sizeof(Bits), sizeof(Bits));
      keys[i] = key_of(static_cast<Key>(+bits)) ^ flip;
    }
  };
  const auto of_float = [infinity](Key bits) {
    const Key size = bits & static_cast<Key>(std::numeric_limits<Bits>::max());
    return size > infinity ? std::numeric_limits<Key>::max() : bits < 0 ? -size : size;
  };
  if (infinity == 0) return convert(stride, [](Key bits) { return bits; });
  stride == 1 ? convert(1, of_float) : convert(stride, of_float);
}

template <typename Key>
void MakeKeys(DType dtype, const std::byte* line, int64_t length, int64_t stride, Key flip,
              Key* keys) {
  const auto infinity = static_cast<Key>(dtype == DType::kF16    ? 0x7c00
                                         : dtype == DType::kBF16 ? 0x7f80
                                         : dtype == DType::kF32  ? 0x7f800000
                                         : dtype == DType::kF64  ? int64_t{0x7ff} << 52
                                                                 : 0);
  const auto make = ByteWidth(dtype) == 8   ? MakeKeys<int64_t, Key>
                    : ByteWidth(dtype) == 4 ? MakeKeys<int32_t, Key>
                    : ByteWidth(dtype) == 2 ? MakeKeys<int16_t, Key>
                    : dtype == DType::kI8   ? MakeKeys<int8_t, Key>
                                            : MakeKeys<uint8_t, Key>;
  make(line, length, stride, infinity, flip, keys);
}

// A key that at least `count` keys do not exceed, and few more: of the best keys of twice as many
// groups, the middle one. `bests` is scratch.
template <typename Key>
Key BoundOfFirst(const Key* keys, int64_t length, int64_t count, Key* bests) {
  const int64_t groups = std::max<int64_t>(2 * count, 16);
  if (2 * groups > length) return std::numeric_limits<Key>::max();
  std::copy_n(keys, groups, bests);
  for (int64_t start = groups; start + groups <= length; start += groups) {
    for (int64_t i = 0; i < groups; ++i) bests[i] = std::min(bests[i], keys[start + i]);
  }
  std::nth_element(bests, bests + count - 1, bests + groups);
  return bests[count - 1];
}

template <typename Key>
void SortByInsertion(Entry<Key>* entries, int64_t size) {
  for (int64_t next = 1; next < size; ++next) {
    const Entry<Key> entry = entries[next];
    int64_t place = next;
    for (; place > 0 && entries[place - 1].key > entry.key; --place)
      entries[place] = entries[place - 1];
    entries[place] = entry;
  }
}

// Puts the ranks from `first` to `end` in their places. It deals the entries into buckets that
// divide the range of their keys evenly, and goes on into the buckets that hold those ranks.
template <typename Key>
void SortRanks(Entry<Key>* entries, Entry<Key>* spare, int64_t size, int64_t first, int64_t end) {
  constexpr int64_t kFew = 12;
  constexpr int kMostBits = 11;
  if (size <= kFew) return SortByInsertion(entries, size);
  Key least = entries[0].key;
  Key most = least;
  for (int64_t i = 0; i < size; ++i) {
    least = std::min(least, entries[i].key);
    most = std::max(most, entries[i].key);
  }
  if (least == most) return;
  using Unsigned = std::make_unsigned_t<Key>;
  const auto above_least = [least](Key key) { return Unsigned(key) - Unsigned(least); };
  const int bits = std::min<int>(std::bit_width<uint64_t>(size), kMostBits);
  const int shift = std::max<int>(std::bit_width(above_least(most)) - bits, 0);
  const int64_t buckets = (above_least(most) >> shift) + 1;

  Key ends[1 << kMostBits];
  std::fill_n(ends, buckets, 0);
  for (int64_t i = 0; i < size; ++i) ++ends[above_least(entries[i].key) >> shift];
  std::exclusive_scan(ends, ends + buckets, ends, Key{0});
  for (int64_t i = 0; i < size; ++i)
    spare[ends[above_least(entries[i].key) >> shift]++] = entries[i];
  std::copy_n(spare, size, entries);
  if (shift == 0) return;
  // One pass over a run of small buckets costs less than a call for each.
  int64_t unsorted = 0;
  for (int64_t bucket = 0, start = 0; bucket < buckets; start = ends[bucket++]) {
    const int64_t stop = ends[bucket];
    if (stop <= first) unsorted = stop;
    if (start >= end) return SortByInsertion(entries + unsorted, start - unsorted);
    if (stop <= first || stop - start <= kFew) continue;
    SortByInsertion(entries + unsorted, start - unsorted);
    SortRanks(entries + start, spare, stop - start, first - start, end - start);
    unsorted = stop;
  }
  SortByInsertion(entries + unsorted, size - unsorted);
}

template <typename Key>
Entry<Key>* FindRanks(DType dtype, const std::byte* line, int64_t length, int64_t stride,
                      bool descending, int64_t first, int64_t end, std::byte* scratch) {
  auto* entries = reinterpret_cast<Entry<Key>*>(scratch);
  auto* keys = reinterpret_cast<Key*>(entries + length);
  MakeKeys<Key>(dtype, line, length, stride, descending ? -1 : 0, keys);
  const Key bound = BoundOfFirst(keys, length, end, keys + length);
  constexpr int64_t kBlock = 16;
  int64_t size = 0;
  for (int64_t start = 0; start < length; start += kBlock) {
    if (start + kBlock <= length) {
      int hits = 0;
      for (int64_t i = 0; i < kBlock; ++i) hits += keys[start + i] <= bound ? 1 : 0;
      if (hits == 0) continue;
    }
    for (int64_t i = start; i < std::min(start + kBlock, length); ++i) {
      entries[size] = {keys[i], static_cast<Key>(i)};
      size += keys[i] <= bound ? 1 : 0;
    }
  }
  SortRanks(entries, entries + length, size, first, end);
  return entries;
}

}  // namespace

void LineOrder::Find(const std::byte* line, int64_t first_rank, int64_t count, int64_t* positions,
                     int64_t stride, std::byte* scratch) const {
  if (count == 0) return;
  const auto with = [&](auto find) {
    const auto* entries =
        find(dtype_, line, length_, stride, descending_, first_rank, first_rank + count, scratch);
    for (int64_t i = 0; i < count; ++i) positions[i * stride] = entries[first_rank + i].position;
  };
  HasNarrowKeys() ? with(FindRanks<int32_t>) : with(FindRanks<int64_t>);
}

}  // namespace frit::frontend
