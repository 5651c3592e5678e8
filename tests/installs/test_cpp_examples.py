"""Follows docs/cpp.md in a clone of the last commit: builds, installs, and runs its program."""

import os
import subprocess

import tiny_models
from manual import ROOT, blocks, replaced

import kvfork

PROJECT = """cmake_minimum_required(VERSION 3.22)
project(mine CXX)
add_executable(my_program main.cpp)
"""
PROGRAM = """#include <iostream>
{include}
int main() {{
  const std::vector<kvfork::Token> document_ids = {{5, 6, 7}}, question_ids = {{8, 9}};
  {body}
  for (const kvfork::Token token : answers.at(0).tokens) std::cout << token << ' ';
}}
"""


def shell(script, folder, home):
    environment = os.environ | {"HOME": str(home), "CMAKE_PREFIX_PATH": str(home / ".local")}
    subprocess.run(["bash", "-euc", script], cwd=folder, env=environment, check=True)


def test_the_page_leads_to_a_program_that_answers_as_python_does(tmp_path):
    clone, project = tmp_path / "clone", tmp_path / "project"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    # `make test` runs the whole suite. CMake keeps these settings, which only shorten the build.
    quick = "-DKVFORK_TEST_FILES=base/hash_test.cpp -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"
    quick += " -DCMAKE_UNITY_BUILD=ON -DCMAKE_CXX_FLAGS=-w"
    (script,) = blocks("cpp.md", "sh")
    # Bash goes on after a command that fails before `&&`.
    shell(f"cmake --preset release {quick}\n" + script.replace(" && ", "\n"), clone, tmp_path)

    model = tiny_models.write_llama(tmp_path / "model")
    (code,), (lists,) = blocks("cpp.md", "cpp"), blocks("cpp.md", "cmake")
    include, body = replaced(code, {"path/to/a/hugging-face/folder": model}).split("\n", 1)
    project.mkdir()
    (project / "main.cpp").write_text(PROGRAM.format(include=include, body=body))
    (project / "CMakeLists.txt").write_text(PROJECT + lists)
    shell("cmake -B build; cmake --build build", project, tmp_path)

    tokens = list(map(int, subprocess.check_output(project / "build/my_program").split()))
    with kvfork.load(model) as loaded:
        expected = loaded.generate([5, 6, 7, 8, 9], max_new_tokens=len(tokens)).token_ids
    assert tokens == list(expected) != []
