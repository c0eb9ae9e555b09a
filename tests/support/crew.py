"""Two crews on one plan. It runs in build/crewai, and prints what bob's model was handed."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

contacts = []


def forbid_the_network(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != socket.AF_UNIX):
        contacts.append(repr(arguments))
        raise OSError("no network in this test")


sys.addaudithook(forbid_the_network)

from crewai import Agent, BaseLLM, Crew, Task  # noqa: E402
from scripted import Editor  # noqa: E402

from ccsfs.frameworks.crewai import file_tools  # noqa: E402


def run(name, editor, calls_functions):
    class Model(BaseLLM):
        def supports_function_calling(self):
            return calls_functions

        def call(self, messages, *_, **__):
            results = [one["content"] for one in messages if one["role"] in ("tool", "assistant") and one["content"]]
            call = editor.next_call(results[-1].rpartition("Observation: ")[2] if results else None)
            if call is None:
                return "Final Answer: done"
            tool, arguments = call[0], json.dumps(call[1])
            if calls_functions:
                return [{"id": f"call{len(editor.heard)}", "function": {"name": tool, "arguments": arguments}}]
            return f"Thought: next\nAction: {tool}\nAction Input: {arguments}"

    tools = file_tools(name, sys.argv[1])
    agent = Agent(role=name, goal="edit", backstory="none", llm=Model(model="scripted"), tools=tools)
    task = Task(description="Mark your step.", expected_output="done", agent=agent)
    Crew(agents=[agent], tasks=[task], cache=True, tracing=False).kickoff()


def alice_edits():
    with ThreadPoolExecutor() as pool:
        pool.submit(run, "alice", Editor(1), calls_functions=False).result()


run("bob", bob := Editor(5, alice_edits), calls_functions=True)
print(json.dumps({"heard": bob.heard, "contacts": contacts}))
