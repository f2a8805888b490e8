import numpy as np
from seldet.proposals import draw_merging


def test_last_panel_has_mean_colours_of_root_children(hierarchy, image_patch):
    last_panel = draw_merging(image_patch, hierarchy, panels=3)[:, -image_patch.shape[1] :]
    mean_colours = [
        np.rint(image_patch[hierarchy.compute_mask(node)].mean(axis=0)).tolist()
        for node in hierarchy.children[-1]
    ]
    assert np.unique(last_panel.reshape(-1, 3), axis=0).tolist() == sorted([[0, 0, 0], *mean_colours])
