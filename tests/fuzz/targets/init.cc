#include "base/error.h"
#include "tests/fuzz/targets/target.h"
#include "trainer/init/config_text.h"
#include "trainer/init/propose.h"

namespace lockstep::fuzz {
namespace {

void propose_for(std::string_view content) {
  const MemoryFile file(content);
  init::Request request;
  request.data.set_train(file.path());
  const init::Proposal proposal = init::propose(request);
  bool loads = true;
  try {
    init::config_text(proposal);
  } catch (const InputError&) {
    loads = false;
  }
  ensure(loads, "a proposed config loads");
}

}  // namespace

Target init_target() {
  const auto seeds = [] {
    return std::vector<std::string>{
        R"(Title
id,text,day,x,label,
1,"a b
c",1/2/24,0.5,p,
2,d e,13/2/24,NA,q,
3,f,g,,7,p
)",
        "1,5;a|b;2,5\n2,5;c;3,5\n0,5;a|c;9,5\n4,5;c;1,25\n",
        R"({"v": [0.5, 1], "tags": ["a", "b"], "o": {}, "label": 1}
{"v": [1.5, 2], "tags": ["c"], "label": 0})",
        "click:1 d:0.5 d:1 3:7\nclick:0 d:1.5 d:2 3:8\n",
        "__label__a one two\n__label__b three\n",
        "Plain text, with <unk>\nin plain text, again.\n"};
  };
  return {"init", seeds, propose_for};
}

}  // namespace lockstep::fuzz
