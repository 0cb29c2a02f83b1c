// Usage: embed MODEL.fritx THREADS <TOKENS
// Stands in for a server's network code. Each line of the input is a request with one sentence's
// token ids, and gets a line with its embedding, or with "error: " and the cause.

#include <atomic>
#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "embedder.h"

namespace {

constexpr int kMostThreads = 1024;

std::string Answer(Embedder& embedder, const std::string& request) {
  std::vector<int64_t> tokens;
  for (const std::string_view word : absl::StrSplit(request, ' ', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(word, &tokens.emplace_back())) {
      return absl::StrCat("error: '", word, "' is not a token id");
    }
  }
  const absl::StatusOr<std::vector<float>> embedding = embedder.Embed(tokens);
  if (embedding.ok()) return absl::StrJoin(*embedding, " ");
  const std::string_view message = embedding.status().message();
  return absl::StrCat("error: ", message.substr(0, message.find('\n')));
}

}  // namespace

int main(int argc, char** argv) {
  int num_threads = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &num_threads) || num_threads < 1 ||
      num_threads > kMostThreads) {
    std::cerr << "Usage: embed MODEL.fritx THREADS <TOKENS\n";
    return 1;
  }
  const auto embedder = Embedder::Load(argv[1]);
  if (!embedder.ok()) {
    std::cerr << embedder.status().message() << "\n";
    return 1;
  }

  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  std::atomic<size_t> next = 0;
  const auto serve = [&] {
    for (size_t index = next++; index < lines.size(); index = next++) {
      lines[index] = Answer(**embedder, lines[index]);
    }
  };
  std::vector<std::thread> threads(num_threads);
  for (std::thread& thread : threads) thread = std::thread(serve);
  for (std::thread& thread : threads) thread.join();
  for (const std::string& line : lines) std::cout << line << "\n";
}
