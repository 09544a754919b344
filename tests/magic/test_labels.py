from tests.support.notebook import Notebook

CELL = "%%workflow llm {} --for-each words\nSay {{{{ item }}}}"


def test_labels_follow_a_node_renamed_in_its_cell_and_a_renamed_graph_through_a_restart(server):
    with Notebook() as notebook:
        notebook("words = ['a', 'b']")
        notebook(CELL.format("say"), id="cell")
        notebook("graph.run().label('say', 'right', row=1);")
        notebook(CELL.format("tell"), id="cell")
        notebook("%workflow set name support")
    with Notebook() as notebook:
        notebook("%workflow set name support")
        notebook(CELL.format("tell"))
        assert notebook.graph.labels("tell")[["item", "tell"]].values.tolist() == [["b", "right"]]
