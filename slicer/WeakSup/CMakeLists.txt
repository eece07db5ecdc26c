file(GLOB LIBRARY RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS WeakSupLib/*.py)

slicerMacroBuildScriptedModule(
  NAME WeakSup
  SCRIPTS WeakSup.py ${LIBRARY}
  RESOURCES Resources/UI/WeakSup.ui
  )
