// `Context::Run` allocates nothing, except inside oneDNN.

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <set>
#include <string>

#include "absl/strings/str_split.h"
#include "frit/compiler/create_model.h"
#include "frit/ir/io/files.h"
#include "frit/tests/library_calls.h"

namespace {

std::atomic<bool> is_in_onednn = false;
std::atomic<int64_t> frit_allocations = 0;
std::atomic<int64_t> onednn_allocations = 0;

void* Count(void* memory) {
  ++(is_in_onednn ? onednn_allocations : frit_allocations);
  return memory;
}

}  // namespace

// These replace the C library's functions for the whole process, and `new` calls them too.
extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) noexcept { return Count(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) noexcept { return Count(__libc_calloc(count, bytes)); }
void* realloc(void* old, size_t bytes) noexcept { return Count(__libc_realloc(old, bytes)); }
void* memalign(size_t alignment, size_t bytes) noexcept {
  return Count(__libc_memalign(alignment, bytes));
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }
int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  *memory = memalign(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}

// The linker sends Frit's calls of `dnnl_primitive_execute` here.
int __real_dnnl_primitive_execute(void* primitive, void* stream, int count, void* arguments);
int __wrap_dnnl_primitive_execute(void* primitive, void* stream, int count, void* arguments) {
  is_in_onednn = true;
  const int status = __real_dnnl_primitive_execute(primitive, stream, count, arguments);
  is_in_onednn = false;
  return status;
}

}  // extern "C"

namespace frit {
namespace {

struct Allocations {
  int64_t frit;
  int64_t onednn;
};

template <typename Work>
Allocations AllocationsOf(Work work) {
  const Allocations before{frit_allocations, onednn_allocations};
  work();
  return {frit_allocations - before.frit, onednn_allocations - before.onednn};
}

// There is no warm-up, so this counts what a first run might set up too.
Allocations AllocationsOfARun(const std::shared_ptr<const runtime::Executable>& executable,
                              const Tensors& inputs) {
  const auto context = OrThrow(runtime::Context::Create(executable));
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  return AllocationsOf([&] { OrThrow(context->Run(inputs, outputs)); });
}

TEST(Allocations, AreAllCounted) {
  const Allocations counted = AllocationsOf([] {
    ::operator delete(::operator new(8));
    ::operator delete(::operator new(8, std::align_val_t{256}), std::align_val_t{256});
    void* volatile memory = std::malloc(8);
    std::free(memory);
  });
  EXPECT_EQ(counted.frit, 3);
}

TEST(Runtime, ARunAllocatesNothing) {
  const frontend::Program program = Parse(R"(
    graph(%n: i64[], %x: f32[64,512]):
      %w = parameter(names=["w"], value=f32[]{1})
      %zero = fill_constant(shape=[], value=0, dtype=i64)
      %i, %y = loop(carried=[%zero, %x], invariants=[%n])
        block(%i: i64[], %x: f32[64,512], %n: i64[]):
          %more = less_than(x=%i, y=%n)
          return (%more)
        block(%i: i64[], %x: f32[64,512], %n: i64[]):
          %j = aten.add.Tensor(self=%i, other=1)
          %y = aten.softmax.int(self=%x, dim=1)
          return (%j, %y)
      %sum = aten.sum.default(self=%y)
      assign(parameter=%w, value=%sum)
      %product = matmul(x=%y, y=%x, transpose_y=True)
      return (%w, %y, %product))");
  Tensors inputs = SeededInputs(program.module());
  inputs[0] = Tensor::Full(inputs[0].type(), 3);
  for (bool use_custom_call : {true, false}) {
    const auto passes =
        passes::DefaultInferenceOptimizeOptions({}, {.use_custom_call = use_custom_call});
    EXPECT_EQ(AllocationsOfARun(OrThrow(Compile(program, {.optimize = passes})), inputs).frit, 0);
  }
}

TEST(Runtime, ASessionAllocatesNothingAtTheShapeOfItsLastCall) {
  Session session(OrThrow(CreateModel(
      Parse("graph(%x: f32[rows,8]):\n%y = aten.softmax.int(self=%x, dim=0)\nreturn (%y)"))));
  for (int64_t rows : {3, 40, 3}) {
    const Tensors inputs = {Tensor::Full({DType::kF32, {rows, 8}}, 1)};
    const Tensors outputs = OrThrow(OrThrow(session.Bind(inputs))->AllocateOutputs());
    EXPECT_EQ(AllocationsOf([&] { OrThrow(session.Run(inputs, outputs)); }).frit, 0);
  }
}

TEST(Runtime, OfTheLibraryCallsOnlyOnednnAllocates) {
  for (const LibraryCall& call : kLibraryCalls) {
    for (int threads : {1, 3}) {
      SCOPED_TRACE(absl::StrCat(call.lines, "\non ", threads, " threads"));
      const frontend::Program program = call.program();
      const auto executable =
          OrThrow(Compile(program, {.pool = runtime::SharedThreadPool(threads)}));
      EXPECT_TRUE(call.IsIn(*executable));
      const Allocations counted = AllocationsOfARun(executable, SeededInputs(program.module()));
      EXPECT_EQ(counted.frit, 0);
      EXPECT_EQ(counted.onednn > 0, call.api.starts_with("onednn_")) << counted.onednn;
    }
  }
}

TEST(LibraryCalls, CoverEveryDocumentedApi) {
  const MappedFile page = OrThrow(MappedFile::Open("docs/cpu-libraries.md"));
  std::string_view table = page.contents().substr(page.contents().find("| API |"));
  table = table.substr(0, table.find("\n\n"));
  std::set<std::string_view> documented;
  for (std::string_view row : absl::StrSplit(table, '\n')) {
    if (row.starts_with("| `")) documented.insert(row.substr(3, row.find('`', 3) - 3));
  }
  std::set<std::string_view> covered;
  for (const LibraryCall& call : kLibraryCalls) covered.insert(call.api);
  EXPECT_EQ(covered, documented);
}

}  // namespace
}  // namespace frit
