"""Whether a cohort's weights can be drawn on the brain, and named by an atlas."""

from fasmtfl.io.cohort import Cohort
from fasmtfl.io.images.atlas import Atlas
from fasmtfl.io.messages import import_extra
from fasmtfl.io.recipe import ImageRecipe


def check_drawable(cohort: Cohort, atlas: Atlas | None) -> None:
    """Refuse now what would stop the report's pictures of the brain after all the fitting."""
    recipe = cohort.recipe
    if isinstance(recipe, ImageRecipe) or atlas:
        import_extra("nilearn", "images")
    if atlas and isinstance(recipe, ImageRecipe):
        atlas.name_voxels(recipe.grid)
    elif atlas:
        atlas.locate(recipe.feature_names())
